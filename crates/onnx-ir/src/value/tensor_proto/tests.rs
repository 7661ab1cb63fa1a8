use ElementType::*;

use super::*;
use crate::proto::SparseTensorProto;

fn make_proto(element_type: ElementType, dims: &[i64]) -> TensorProto {
    TensorProto { data_type: Some(element_type as i32), dims: dims.to_vec(), ..TensorProto::default() }
}

fn make_sparse_proto(index_shape: &[usize], indices: &[i64]) -> SparseTensorProto {
    SparseTensorProto {
        values: Some(Tensor::vector(vec![7f32, 8.0]).to_proto("")),
        indices: Some(Tensor::new(index_shape, indices.to_vec()).unwrap().to_proto("")),
        dims: vec![2, 2],
    }
}

#[test]
fn to_proto_round_trips_every_element_type() {
    for &element_type in ElementType::ALL {
        let tensor = if element_type == String {
            Tensor::vector(vec![Text::from("é"), Text::default()])
        } else {
            // With 5 elements, packed types end in a partial byte.
            let bytes: Vec<_> = (0..5 * element_type.bit_width().div_ceil(8)).map(|index| (index * 37) as u8).collect();
            Tensor::from_bytes(element_type, &[1, 5], &bytes).unwrap()
        };
        assert_eq!(Tensor::from_proto(&tensor.to_proto("t")), Ok(tensor), "{element_type}");
    }
}

#[test]
fn from_proto_decodes_int32_data() {
    let cases: [(ElementType, &[i32], [f64; 3]); 7] = [
        (I8, &[-1, 2, 3], [-1.0, 2.0, 3.0]),
        (Bool, &[0, 1, 5], [0.0, 1.0, 1.0]),
        (F16, &[0x3c00, 0xc000, 0], [1.0, -2.0, 0.0]),
        (F8E4M3Fn, &[0x38, 0xc0, 0], [1.0, -2.0, 0.0]),
        (F6E2M3, &[0x08, 0x30, 0], [1.0, -2.0, 0.0]),
        (I4, &[0xf1, 0x07], [1.0, -1.0, 7.0]),
        (U2, &[0b11_10_01], [1.0, 2.0, 3.0]),
    ];
    for (element_type, entries, expected) in cases {
        let proto = TensorProto { int32_data: entries.to_vec(), ..make_proto(element_type, &[3]) };
        let tensor = Tensor::from_proto(&proto).unwrap();
        assert_eq!(*tensor.to_numbers::<f64>().unwrap(), expected, "{element_type}");
    }
}

#[test]
fn from_proto_rejects_inconsistent_message() {
    let raw_data = Some(Bytes::from_static(&[0; 3]));
    let cases = [
        (TensorProto::default(), "0 is not an element type"),
        (make_proto(F32, &[-1]), "size of an axis: expected 0 or more, found -1"),
        (make_proto(F32, &[i64::MAX, 2]), "overflows"),
        (make_proto(Complex64, &[2]), "length of float_data for shape [2]: expected 4, found 0"),
        (TensorProto { int64_data: vec![1], ..make_proto(F32, &[1]) }, "expected float_data, found int64_data"),
        (TensorProto { raw_data: raw_data.clone(), ..make_proto(F32, &[1]) }, "raw_data: expected 4, found 3"),
        (TensorProto { raw_data, int32_data: vec![1], ..make_proto(U8, &[3]) }, "both raw_data and int32_data"),
        (TensorProto { string_data: vec![Bytes::from_static(b"\xff")], ..make_proto(String, &[]) }, "not UTF-8"),
    ];
    for (proto, expected) in cases {
        let message = Tensor::from_proto(&proto).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn from_sparse_accepts_flat_indices_and_coordinates() {
    for proto in [make_sparse_proto(&[2], &[1, 2]), make_sparse_proto(&[2, 2], &[0, 1, 1, 0])] {
        assert_eq!(Tensor::from_sparse(&proto), Tensor::new(&[2, 2], vec![0f32, 7.0, 8.0, 0.0]));
    }
}

#[test]
fn from_sparse_rejects_invalid_indices() {
    let cases = [
        (make_sparse_proto(&[2], &[1, 1]), "sparse index 1 is not greater than sparse index 0"),
        (make_sparse_proto(&[2], &[1, 4]), "sparse index: expected at least 0 and below 4, found 4"),
        (make_sparse_proto(&[1], &[1]), "shape of the sparse indices: expected [2] or [2, 2], found [1]"),
    ];
    for (proto, expected) in cases {
        assert_eq!(Tensor::from_sparse(&proto).unwrap_err().to_string(), expected);
    }
}
