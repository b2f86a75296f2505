# MovieLens films: the genres, from the words of the title in their order.
# Put movies.csv of ml-latest-small, from https://grouplens.org/datasets/movielens/, in
# data/movielens/.
#   skewless run movies.yaml && python train_sequence.py out/movies
source:
  path: data/movielens/movies.csv
schema:
  title: string
  genres: string
splits:
  fractions: {train: 0.9, eval: 0.1}
features:
  title: [lower, tokenize, vocabulary: {min_count: 2}, pad: 12]
  genres: [split: "|", vocabulary, multi_hot]
label: genres
output:
  path: out/movies
  record: sequence_example
  shuffle: true
