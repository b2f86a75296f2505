source:
  path: rows
  format: images
features:
  small: {from: image, ops: [resize: [1, 1], normalize]}
  image: []
  label: [vocabulary]
label: label
output:
  path: output
