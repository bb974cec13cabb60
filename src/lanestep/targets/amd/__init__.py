"""AMD GCN, RDNA and CDNA. LLVM knows their encodings; the meanings are ours."""
