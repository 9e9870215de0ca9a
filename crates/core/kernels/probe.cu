// An empty kernel. The host reads off it which code the card runs and how many clusters fit, and launches it as a fence.
extern "C" __global__ void probe(unsigned) {}
