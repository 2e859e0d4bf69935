"""The fast lane: what happens to the masks on every frame."""
