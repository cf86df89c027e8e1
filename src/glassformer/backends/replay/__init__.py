"""Takes Python out of decoding: records one step's ops, and replays them in C++, as CUDA graphs do."""
