# A peer of bench/litert.py. PyTorch is conda-forge's, since pip would bring gigabytes of CUDA with it.
channels:
  - conda-forge
dependencies:
  - python >=3.12,<3.13
  - pytorch >=2.13,<2.14 cpu*
  - torchvision >=0.28,<0.29 cpu*
  - timm
  - transformers
  - pip
  - pip:
      - litert-torch >=0.10,<0.11
      # Later ones cannot serialize its lowering of GELU.
      - jax >=0.11,<0.12
