# CPU builds of the frameworks, and pytest for their tests.
# Python is Debian 12's version, so that one built module serves both.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - keras=3.15
  - pytest
  - pytorch-cpu=2.13
  - safetensors
