# A peer of bench/litert.py. It pins its dependencies exactly, so it cannot share an environment.
channels:
  - conda-forge
dependencies:
  - python >=3.12,<3.13
  - pip
  - pip:
      # TensorFlow is for its second back end, tf_converter.
      - onnx2tf[tensorflow] >=2.6.9,<2.7
