# MovieLens ratings: will this user like this film, by what both did before?
# Put ratings.csv of ml-latest-small, from https://grouplens.org/datasets/movielens/, in
# data/movielens/.
#   skewless run ratings.yaml
#   python train_table.py out/ratings
#   skewless serve out/ratings-serving/1 --events film=data/movielens/ratings.csv
#   curl localhost:8501/v1/models/model:predict -d @ratings_request.json
# The request carries the user's own events. Those of the film come from the table.
source:
  path: data/movielens/ratings.csv
schema:
  userId: int
  movieId: int
  rating: float
  timestamp: timestamp
keys: [userId]
splits:
  time: {column: timestamp, from: {eval: 2016-01-01}}
events:
  # The label is made from `rating`, so each must say when a rating is known: at once.
  user: {key: userId, time: timestamp, delay: 0}
  film: {key: movieId, time: timestamp, delay: 0}
features:
  rated_1h: {from: user.rating, ops: [within: 1h, reduce: count, log1p, z_score]}
  rated_365d: {from: user.rating, ops: [within: 365d, reduce: count, log1p, z_score]}
  mean_rating: {from: user.rating, ops: [within: 365d, reduce: mean, z_score]}
  last_rating: {from: user.rating, ops: [within: 365d, reduce: last, z_score]}
  idle: {from: user.seconds_ago, ops: [within: 365d, reduce: min, log1p, z_score]}
  last_films:
    from: user.movieId
    ops: [within: 365d, vocabulary: {top_k: 5000}, pad: {length: 20, keep: last}]
  film_ratings: {from: film.rating, ops: [within: 3650d, reduce: count, log1p, z_score]}
  film_mean: {from: film.rating, ops: [within: 3650d, reduce: mean, z_score]}
  liked: {expr: rating >= 4}
label: liked
output:
  path: out/ratings
  shuffle: true
