"""Optical flow, warps and edge snapping, which predict where an object is, and the SAM prompts made from them."""
