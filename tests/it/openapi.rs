//! `openapi.yaml` must describe the routes and options that there are.

use std::collections::BTreeSet;

use crate::support::*;

const METHODS: [&str; 5] = ["get", "put", "post", "delete", "patch"];

#[tokio::test]
async fn the_served_spec_and_the_routes_agree() {
    let world = World::new(Backend::Embedded, 1).await;
    let spec: Value =
        serde_norway::from_str(&world.weir.call("GET", "/openapi.yaml").open().await.text().await)
            .unwrap();
    assert!(spec["openapi"].as_str().unwrap().starts_with("3.1"));

    let paths = spec["paths"].as_object().unwrap();
    let operations = paths.iter().flat_map(|(path, item)| {
        METHODS
            .into_iter()
            .filter(|method| item.get(method).is_some())
            .map(move |method| (method, path.clone()))
    });
    assert_eq!(operations.collect::<BTreeSet<_>>(), weir::http::operations().into_iter().collect());

    for (path, item) in paths {
        for method in METHODS {
            world.weir.call("PUT", "/api/streams/probe").open().await;
            let call = world.weir.call(&method.to_uppercase(), &example_path(path, "probe"));
            let status = call.send().await.status;
            let is_as_specified = item.get(method).map_or(status == 405, |operation| {
                operation["responses"].get(status.to_string()).is_some()
            });
            assert!(is_as_specified, "{method} {path} answered {status}");
        }
    }

    let options = BTreeSet::from(weir::http::OPTION_NAMES);
    let in_body = spec["components"]["schemas"]["Options"]["properties"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str);
    let in_query = paths["/v2/{stream}"]["parameters"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|parameter| parameter["in"] == "query");
    assert_eq!(in_body.collect::<BTreeSet<_>>(), options);
    assert_eq!(
        in_query.map(|parameter| parameter["name"].as_str().unwrap()).collect::<BTreeSet<_>>(),
        options
    );
}
