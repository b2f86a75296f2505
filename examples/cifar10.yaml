# CIFAR-10, as train, validation and eval.
# Unpack the binary version, from https://www.cs.toronto.edu/~kriz/cifar.html, in data/.
# For images in folders by class, give their folder and `format: images`, and add ops:
# `resize: [32, 32]` for the image, and `vocabulary` for the label.
#   skewless run cifar10.yaml && python train_images.py out/cifar10
source:
  path: data/cifar-10-batches-bin
  format: cifar10
features:
  image: [normalize]
  label: []
label: label
output:
  path: out/cifar10
  shuffle: true
