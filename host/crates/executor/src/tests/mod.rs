mod laws;
mod writes;
