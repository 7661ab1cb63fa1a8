//! Least-squares fits of a line.

use crate::diagnosis::repair::outputs::AppendedNode;
use crate::text::format_significant;

/// The parameters of a [`Line`] that are fitted. A fixed slope is 1, and a fixed intercept 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FreeParameters {
    Slope,
    Intercept,
    Both,
}

/// `slope * x + intercept`
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub slope: f64,
    pub intercept: f64,
}

impl Line {
    /// Fits a line to the finite `(x, y)` pairs among `points`.
    pub fn fit_points(points: &[(f64, f64)], free_parameters: FreeParameters) -> Self {
        let points: Vec<_> = points.iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        let mut center_x = 0.0;
        let mut center_y = 0.0;
        if free_parameters != FreeParameters::Slope {
            center_x = points.iter().map(|(x, _)| x).sum::<f64>() / points.len() as f64;
            center_y = points.iter().map(|(_, y)| y).sum::<f64>() / points.len() as f64;
        }

        let mut sum_xy = 0.0;
        let mut sum_xx = 0.0;
        for (x, y) in points {
            sum_xy += (x - center_x) * (y - center_y);
            sum_xx += (x - center_x).powi(2);
        }
        let slope = if free_parameters == FreeParameters::Intercept { 1.0 } else { sum_xy / sum_xx };
        Self { slope, intercept: center_y - slope * center_x }
    }

    pub fn evaluate(self, x: f64) -> f64 {
        self.slope * x + self.intercept
    }

    /// The Mul and the Add that compute the line, omitting either if it is the identity.
    pub fn to_nodes(self) -> Vec<AppendedNode> {
        let mut nodes = Vec::new();
        if self.slope != 1.0 {
            nodes.push(AppendedNode::Mul(vec![self.slope]));
        }
        if self.intercept != 0.0 {
            nodes.push(AppendedNode::Add(vec![self.intercept]));
        }
        nodes
    }

    /// Formats the line as an expression in `operand`, such as "2 * x - 1".
    pub fn format_expression(self, operand: &str) -> String {
        let factor = if self.slope == 1.0 { String::new() } else { format!("{} * ", format_significant(self.slope)) };
        if self.intercept == 0.0 {
            return format!("{factor}{operand}");
        }
        let sign = if self.intercept < 0.0 { '-' } else { '+' };
        format!("{factor}{operand} {sign} {}", format_significant(self.intercept.abs()))
    }
}
