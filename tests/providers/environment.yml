# Vulkan on the CPU. Debian's is too old for the WebGPU provider.
channels:
  - conda-forge
dependencies:
  - libvulkan-loader
  - mesa-lavapipe >=26
