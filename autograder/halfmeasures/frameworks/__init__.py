"""TensorFlow and MXNet set-up: import, device, seed and CPU stand-ins."""
