# Film reviews as TF-IDF: is a review positive?
# Put tfx/examples/imdb/data/imdb_small_with_labels.csv from https://github.com/tensorflow/tfx
# at data/imdb/reviews.csv. It is a sample of the Large Movie Review Dataset.
#   skewless run reviews.yaml && python train_text.py out/reviews
source:
  path: data/imdb/reviews.csv
schema:
  text: optional string
  label: bool
splits:
  fractions: {train: 0.8, eval: 0.2}
features:
  text:
    - lower
    - replace: {pattern: "<br />", with: " "}
    - tokenize
    - ngrams: [1, 2]
    - vocabulary: {top_k: 2000, min_count: 2}
    - tfidf
  label: []
label: label
output:
  path: out/reviews
  shuffle: true
