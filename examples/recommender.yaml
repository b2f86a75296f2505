# A two-tower recommender: will this viewer like this film? Put movies.csv as movies.yaml says.
# The log of ratings is made up, as MovieLens has none with each viewer's history.
#   python make_ratings.py data/movielens/movies.csv data/ratings.jsonl
#   skewless run recommender.yaml && python train_two_towers.py out/recommender
#   skewless serve out/recommender-serving/1
source:
  path: data/ratings.jsonl
schema:
  viewer: int
  history: list of int   # the films that the viewer liked before, oldest first
  movie: int
  rating: float
keys: [viewer]
lookups:
  film:
    path: data/movielens/movies.csv
    key: movieId
    from: movie
    schema: {title: string, genres: string}
splits:
  fractions: {train: 0.9, eval: 0.1}
  by: [viewer]
features:
  history: [vocabulary: {shared: movies}, pad: {length: 20, keep: last}]
  movie: [vocabulary: {shared: movies}]
  genres: {from: film.genres, ops: [split: "|", vocabulary, multi_hot]}
  decade:
    from: film.title
    ops: [replace: {pattern: '.*\((\d\d\d)\d\) *$', with: '\1'}, vocabulary: {min_count: 20}]
  liked: {expr: rating >= 4}
label: liked
output:
  path: out/recommender
  shuffle: true
