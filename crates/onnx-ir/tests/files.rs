//! Saving and loading of models and values.

use std::sync::Arc;

use tempfile::TempDir;
use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
use veronnx_onnx_ir::proto::Message;
use veronnx_onnx_ir::{ElementType, Fact, Map, Model, Sequence, Tensor, Text, Value, f16, files};

fn build_model() -> Model {
    GraphBuilder::new("weights")
        .input("x", make_tensor_type(ElementType::F32, &[None]))
        .constant("large", Tensor::vector(vec![0.5f32; 100]))
        .constant("small", Tensor::scalar(2f32))
        .node(make_node("Sum", &["x", "large", "small"], &["y"]))
        .outputs(&["y"])
        .build_model(&[("", 21)])
}

fn decode_initializers(model: &Model) -> Vec<Tensor> {
    model.graph().initializer.iter().map(|tensor| Tensor::from_proto(tensor).unwrap()).collect()
}

#[test]
fn external_data_round_trips() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("model.onnx");
    let data_path = directory.path().join("weights.bin");
    build_model().save_with_external_data(&path, "weights.bin", 100).unwrap();
    assert!(path.metadata().unwrap().len() < 400);
    assert_eq!(data_path.metadata().unwrap().len(), 400);
    assert_eq!(decode_initializers(&Model::open(&path).unwrap()), decode_initializers(&build_model()));

    let message = Model::from_bytes(files::read(&path).unwrap()).unwrap().to_typed().unwrap_err().to_string();
    assert!(message.contains("open the model by its path"), "{message}");
    std::fs::write(&data_path, [0; 399]).unwrap();
    assert!(Model::open(&path).unwrap_err().to_string().contains("tensor 'large'"));
}

#[test]
fn external_data_outside_model_directory_is_rejected() {
    let root = TempDir::new().unwrap();
    let model_directory = root.path().join("model");
    let outside_path = root.path().join("outside.bin");
    std::fs::create_dir(&model_directory).unwrap();
    std::fs::write(&outside_path, [0; 400]).unwrap();
    let path = model_directory.join("model.onnx");
    build_model().save_with_external_data(&path, "weights.bin", 100).unwrap();
    let saved_model = Model::from_bytes(files::read(&path).unwrap()).unwrap();
    for location in ["../outside.bin", outside_path.to_str().unwrap()] {
        let mut proto = saved_model.proto().clone();
        let entries = &mut proto.graph.as_mut().unwrap().initializer[0].external_data;
        entries.iter_mut().find(|entry| entry.key() == "location").unwrap().value = Some(location.to_owned());
        std::fs::write(&path, proto.encode_to_vec()).unwrap();
        assert!(Model::open(&path).unwrap_err().to_string().contains(location));
    }
}

#[test]
fn value_encoding_round_trips_every_variant() {
    let map = Map::new(Tensor::vector(vec![Text::from("é")]), Tensor::vector(vec![0.5f32])).unwrap();
    let float16_value = Value::from(Tensor::new(&[1, 2], vec![f16::NAN, f16::ONE]).unwrap());
    for value in [
        Tensor::scalar(true).into(),
        Sequence::new(vec![float16_value.clone(), float16_value.clone()]).into(),
        Sequence::new(vec![map.clone().into()]).into(),
        map.into(),
        Value::Optional(Some(Arc::new(float16_value))),
        Value::Optional(None),
    ] {
        assert_eq!(Value::decode(value.encode("v").unwrap().into(), &Fact::from_value(&value)), Ok(value));
    }
}

#[test]
fn failed_write_keeps_old_file_and_removes_temporary_file() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("out");
    std::fs::write(&path, "old").unwrap();
    let result = files::write(&path, |file| file.write_all(b"half").and(Err(std::io::ErrorKind::StorageFull.into())));
    assert!(result.unwrap_err().to_string().contains("no storage space"));
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}
