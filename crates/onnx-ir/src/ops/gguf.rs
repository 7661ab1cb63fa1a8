//! Weights in the block quantization formats of GGUF.

use super::prelude::*;

macro_rules! define_block_formats {
    ($($variant:ident $name:literal $element_count:literal $byte_count:literal,)*) => {
        /// A GGUF block quantization format.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum BlockFormat {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl BlockFormat {
            const NAMES: &[(&str, Self)] = &[$((concat!("gguf:", $name), Self::$variant),)*];

            /// Returns the number of elements and the number of bytes in a block.
            pub fn sizes(self) -> (usize, usize) {
                match self {
                    $(Self::$variant => ($element_count, $byte_count),)*
                }
            }
        }
    };
}

// Columns: variant, name, elements per block, bytes per block.
define_block_formats! {
    Q1Zero "q1_0" 128 18,
    Q2Zero "q2_0" 64 18,
    Q4Zero "q4_0" 32 18,
    Q4One "q4_1" 32 20,
    Q5Zero "q5_0" 32 22,
    Q5One "q5_1" 32 24,
    Q8Zero "q8_0" 32 34,
    Q8One "q8_1" 32 36,
    Q2K "q2_k" 256 84,
    Q3K "q3_k" 256 110,
    Q4K "q4_k" 256 144,
    Q5K "q5_k" 256 176,
    Q6K "q6_k" 256 210,
    Q8K "q8_k" 256 292,
    Iq4Nl "iq4_nl" 32 18,
    Iq4Xs "iq4_xs" 256 136,
    Tq1Zero "tq1_0" 256 54,
    Tq2Zero "tq2_0" 256 66,
    MxFp4 "mxfp4" 32 17,
    NvFp4 "nvfp4" 64 36,
}

/// The unsupported formats, which decode through trained codebooks.
const CODEBOOK_FORMATS: [&str; 7] = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"];

/// Dequantizes a byte vector of GGUF blocks.
#[derive(Debug, PartialEq)]
pub struct DequantizePacked {
    /// The block format.
    pub format: BlockFormat,
    output_shape: Shape,
    output_type: ElementType,
}

impl DequantizePacked {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        let format_name = node.get_string("format", "")?;
        if format_name.strip_prefix("gguf:").is_some_and(|name| CODEBOOK_FORMATS.contains(&name)) {
            return Err(Error::unsupported(format_args!("the codebook format {format_name} is not supported")));
        }
        let format = node.get_choice("format", BlockFormat::NAMES)?;

        let output_shape = node.get_counts("shape", 0)?;
        let Some(&row_length) = output_shape.last() else {
            return Err(Error::mismatch("length of shape", "1 or more", 0));
        };
        let (elements_per_block, _) = format.sizes();
        Dim::Known(row_length).divide_exact(elements_per_block, "last size in shape")?;

        let output_type = node.get_element_type("output_dtype")?.unwrap_or(ElementType::F32);
        wrap_operator(Self { format, output_shape, output_type })
    }
}

impl Operator for DequantizePacked {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let (elements_per_block, bytes_per_block) = self.format.sizes();
        let element_count = self.output_shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        let byte_count = Dim::Known(element_count / elements_per_block).saturating_mul(bytes_per_block);
        inputs.unify_dims(0, [&byte_count])?;
        single_output(TensorFact::from_shape(self.output_type, &self.output_shape))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn dequantize_packed_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("DequantizePacked(format=gguf:q4_0, shape=[2 32]) uint8[36]", "float[2, 32]"),
            ("DequantizePacked(format=gguf:q4_0, shape=[2 32]) uint8[?]", "float[2, 32]"),
        ]);
    }

    #[test]
    fn dequantize_packed_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("DequantizePacked(format=gguf:q4_0, shape=[2 32]) uint8[35]", "size of axis 0 of input 0"),
            ("DequantizePacked(format=gguf:iq1_s, shape=[256]) uint8[?]", "not supported"),
        ]);
    }
}
