mod api; mod model; mod plan; mod sandbox; mod engine; mod disk; mod cluster; mod source; mod controller; mod telemetry; mod webhook;
fn main(){}
