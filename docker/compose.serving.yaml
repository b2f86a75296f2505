# TF Serving on an export. MODELS is the folder above the numbered versions, such as $PWD/serving.
#   MODELS=$PWD/serving docker compose -f docker/compose.serving.yaml up
name: skewless-serving

services:
  serving:
    image: docker.io/tensorflow/serving:${SERVING_VERSION:-2.19.1}
    environment:
      MODEL_NAME: model
    volumes: ["${MODELS:?set MODELS to the folder above the numbered versions}:/models/model:ro"]
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
