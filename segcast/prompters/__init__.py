"""Where an object should be: flow and warps, and the prompts that follow from them."""
