// What a kernel can use of this is built in.
