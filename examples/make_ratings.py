"""Makes up a log of ratings for recommender.yaml. Each viewer likes the films of one genre.

Usage: make_ratings.py MOVIES_CSV LOG [VIEWERS]
"""

import csv
import json
import random
import sys
from collections import Counter

FILMS, GENRES, RATINGS_PER_VIEWER = 2000, 8, 40


def main(movies: str, log: str, viewers: str = "2000") -> None:
    with open(movies, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:FILMS]
    genres = {int(row["movieId"]): row["genres"].split("|") for row in rows}
    common = Counter(genre for own in genres.values() for genre in own).most_common(GENRES)
    tastes = [[movie for movie, own in genres.items() if genre in own] for genre, _ in common]
    rng, films = random.Random(0), list(genres)
    with open(log, "w", encoding="utf-8") as file:
        for viewer in range(int(viewers)):
            taste, history = rng.choice(tastes), list[int]()
            for _ in range(RATINGS_PER_VIEWER):
                movie = rng.choice(taste if rng.random() < 0.4 else films)
                rating = min(5, max(1, round(rng.gauss(4.4 if movie in taste else 2.4, 0.7))))
                row = {"viewer": viewer, "history": history, "movie": movie, "rating": rating}
                print(json.dumps(row), file=file)
                history += [movie] * (rating >= 4)


if __name__ == "__main__":
    main(*sys.argv[1:])
