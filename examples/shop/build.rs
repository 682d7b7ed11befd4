//! Generates the client and the server of `shop.proto` without `protoc`. Its messages are in
//! `src/grpc.rs`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let place = Method::builder()
        .name("place")
        .route_name("Place")
        .input_type("super::PlaceRequest")
        .output_type("super::PlaceReply")
        .codec_path("tonic_prost::ProstCodec");
    let orders = Service::builder().package("shop").name("Orders").method(place.build());
    Builder::new().build_transport(false).compile(&[orders.build()]);
}
