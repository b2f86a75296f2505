# Criteo's click log: is an advert clicked?
# Put train.tiny.csv from https://github.com/ycjuan/kaggle-2014-criteo in data/criteo/.
#   skewless run criteo.yaml && python train_table.py out/criteo
source:
  path: data/criteo/train.tiny.csv
schema:
  Label: bool
  I1: optional float
  I2: optional float
  I3: optional float
  I4: optional float
  I5: optional float
  I6: optional float
  I7: optional float
  I8: optional float
  I9: optional float
  I10: optional float
  I11: optional float
  I12: optional float
  I13: optional float
  C1: optional string
  C2: optional string
  C3: optional string
  C4: optional string
  C5: optional string
  C6: optional string
  C7: optional string
  C8: optional string
  C9: optional string
  C10: optional string
  C11: optional string
  C12: optional string
  C13: optional string
  C14: optional string
  C15: optional string
  C16: optional string
  C17: optional string
  C18: optional string
  C19: optional string
  C20: optional string
  C21: optional string
  C22: optional string
  C23: optional string
  C24: optional string
  C25: optional string
  C26: optional string
splits:
  fractions: {train: 0.8, eval: 0.2}
features:
  "{}_z":
    each: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
    ops: [fill_missing: 0, clip: {min: 0}, log1p, z_score]
  "{}_id":
    each: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
           C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
    ops: [vocabulary: {min_count: 10, oov_buckets: 4}]
  Label: []
label: Label
output:
  path: out/criteo
