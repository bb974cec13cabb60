// What a kernel needs of HIP is there without a header.
