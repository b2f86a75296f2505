"""The tf.data loader and Keras inputs."""
