"""From CUDA, HIP, OpenCL C and PTX to modules."""
