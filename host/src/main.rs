mod api; mod model; mod plan; mod sandbox; mod engine; mod disk;
fn main(){}
