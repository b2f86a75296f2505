# California housing: a district's median house value.
# Put housing/housing.csv from https://github.com/ageron/data in data/housing/.
#   skewless run housing.yaml && python train_table.py out/housing
source:
  path: data/housing/housing.csv
schema:
  longitude: float
  latitude: float
  housing_median_age: float
  total_rooms: float
  total_bedrooms: optional float
  population: float
  households: float
  median_income: float
  median_house_value: float
  ocean_proximity: string
splits:
  fractions: {train: 0.8, eval: 0.2}
features:
  "{}": {each: [total_rooms, total_bedrooms, population, households], ops: [impute: median, log1p, z_score]}
  "{}_z": {each: [longitude, latitude, housing_median_age, median_income], ops: [z_score]}
  place: {from: [latitude, longitude], ops: [bucketize: 30, cross: 2000]}
  ocean_proximity: [vocabulary, one_hot]
  median_house_value: [z_score]  # output.decode turns a prediction back into dollars
label: median_house_value
output:
  path: out/housing
  shuffle: true
