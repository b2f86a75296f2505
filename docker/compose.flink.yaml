# Flink with a pool of skewless workers. DATA is a folder with the job file and its data, which
# user 1000 can write to. It is /data in the launcher and in the workers.
#   DATA=$PWD docker compose -f docker/compose.flink.yaml run --rm launcher
name: skewless-flink

x-flink: &flink
  image: docker.io/library/flink:2.2-java17
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      taskmanager.numberOfTaskSlots: 2

x-skewless: &skewless
  image: skewless
  build: {context: .., dockerfile: docker/Dockerfile}
  volumes: ["${DATA:?set DATA to the folder with the job file}:/data"]

services:
  jobmanager:
    <<: *flink
    command: jobmanager
    ports: ["127.0.0.1:8081:8081"]

  taskmanager:
    <<: *flink
    command: taskmanager
    depends_on: [jobmanager]
    volumes: ["artifacts:/tmp/beam-artifact-staging"]

  workers:
    <<: *skewless
    command: [--worker_pool]
    # Flink and its workers reach each other at localhost.
    network_mode: service:taskmanager

  jobserver:
    image: docker.io/apache/beam_flink_job_server:2.76.0-flink2.2
    command: [--flink-master=jobmanager:8081, --job-host=jobserver, --artifacts-dir=/tmp/beam-artifact-staging]
    depends_on: [jobmanager]
    volumes: ["artifacts:/tmp/beam-artifact-staging"]

  launcher:
    <<: *skewless
    profiles: [run]
    depends_on: [jobserver, workers]
    command:
      - run
      - ${JOB:-job.yaml}
      - --runner=PortableRunner
      - --job_endpoint=jobserver:8099
      - --artifact_endpoint=jobserver:8098
      - --environment_type=EXTERNAL
      - --environment_config=localhost:50000
      - --parallelism=2

volumes:
  artifacts:
