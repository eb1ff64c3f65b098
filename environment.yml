# Everything that building, testing and linting need. `make env` installs it into build/env.
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx >=14,<15
  # The agent is built for both architectures, and for a glibc as old as that of the boards.
  - gxx_impl_linux-64 >=14,<15
  - gxx_impl_linux-aarch64 >=14,<15
  - sysroot_linux-64 2.28.*
  - sysroot_linux-aarch64 2.28.*
  - cmake >=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  # C++ libraries
  - cli11 >=2.4
  - cpp-httplib >=0.30
  - eigen >=3.4
  - flatbuffers >=23
  - fmt >=11
  - indicators
  - libexif
  - libhwy >=1.2
  - libjpeg-turbo >=3
  - libonnx >=1.22,<1.23
  - libpng
  - libsqlite >=3.45
  - libutf8proc
  - libwebp
  - libzip
  - nlohmann_json >=3.11
  - onnxruntime-cpp >=1.19 *cpu*
  - openssl >=3
  - taskflow >=4,<5
  - xxhash >=0.8
  - zlib
  # Python
  - python >=3.11,<3.12
  - nanobind >=2.4
  - numpy
  - onnx >=1.22,<1.23
  - onnxruntime >=1.26,<1.27 *cpu*
  - pytorch >=2.13,<2.14 cpu*
  - torchvision >=0.28,<0.29 cpu*
  - timm
  - transformers
  # Tests, the demo's photographs, linters
  - gtest
  - gmock
  - pytest
  - pycocotools
  - scikit-image
  - clang-22  # the compiler headers that clang-tidy reads
  - clang-format >=22,<23
  - clang-tools >=22,<23
  - mypy
  - ruff
  # conda-forge has no LiteRT, and its onnxscript is too old for this PyTorch's exporter.
  - pip
  - pip:
      - ai-edge-litert >=2.5,<2.6
      - onnxscript >=0.7,<0.8
      - onnxsim >=0.8,<0.9
