# UCI Adult: does a person earn over $50,000?
# Put adult.data and adult.test from https://archive.ics.uci.edu/dataset/2/adult in data/adult/.
# For a network, run train_table.py. For LightGBM:
#   skewless run adult.yaml
#   python train_trees.py out/adult
#   skewless serve out/adult-trees/1
#   curl localhost:8501/v1/models/model:predict -d @adult_request.json
source:
  format: csv
  header: false
  column_names: [age, workclass, fnlwgt, education, education_num, marital_status, occupation,
                 relationship, race, sex, capital_gain, capital_loss, hours_per_week,
                 native_country, income]
  missing_values: ["?"]
schema:
  age: int
  workclass: optional string
  education: string
  education_num: int
  marital_status: string
  occupation: optional string
  relationship: string
  race: string
  sex: string
  capital_gain: int
  capital_loss: int
  hours_per_week: int
  native_country: optional string
  income: string
splits:
  # adult.test starts with a title, which ends up in rejects/.
  files: {train: data/adult/adult.data, eval: data/adult/adult.test}
features:
  "{}_z": {each: [age, education_num, hours_per_week], ops: [z_score]}
  "{}_log": {each: [capital_gain, capital_loss], ops: [log1p, z_score]}
  "{}_bucket": {each: [age, capital_gain, capital_loss], ops: [bucketize: 16]}
  "{}":
    each: [workclass, education, marital_status, occupation, relationship, race, sex, native_country]
    ops: [vocabulary]
  education_x_occupation: {from: [education, occupation], ops: [cross: 500]}
  income: [replace: {pattern: '\.$', with: ""}, vocabulary]  # adult.test ends each with a full stop
label: income
output:
  path: out/adult
