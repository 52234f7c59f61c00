"""The verifier: a frozen DINOv2, and a small head that is trained on its features."""
