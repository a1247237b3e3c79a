"""TensorFlow, MXNet and PyTorch behind one protocol: import, device, seed and CPU stand-ins."""
