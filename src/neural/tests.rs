use super::mixture::{Frame, OUTPUTS, Target};
use super::*;
use crate::math::random::{self, Key};

/// Checks each layer's gradient, along itself and along a random direction, against central differences.
pub fn check_gradients(weights: &[Matrix], loss: impl Fn(&mut Tape<'_>) -> f64) {
    let (mut room, mut stream) = (Room::default(), Key::new(1).stream());
    let mut gradients: Vec<_> = weights.iter().map(|own| Matrix::zeros(own.rows(), own.columns)).collect();
    let mut tape = Tape::new(weights, &mut room, true);
    loss(&mut tape);
    tape.backward(&mut gradients);
    for (layer, gradient) in gradients.iter().enumerate().filter(|(_, own)| !own.values.is_empty()) {
        let gradient: Vec<f64> = gradient.values.iter().map(|&slope| slope.into()).collect();
        let length = |values: &[f64]| crate::math::stats::dot(values, values).sqrt();
        for direction in [gradient.clone(), random::normals(&mut stream, gradient.len())]
            .into_iter()
            .filter(|own| length(own) > 0.0)
        {
            let size = 0.01 / length(&direction);
            let [down, up] = [-size, size].map(|step| {
                let mut moved = weights.to_vec();
                moved[layer]
                    .values
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(weight, own)| *weight += (step * own) as f32);
                loss(&mut Tape::new(&moved, &mut room, true))
            });
            let (numeric, exact) =
                ((up - down) / 0.02, crate::math::stats::dot(&gradient, &direction) / length(&direction));
            assert!(
                (numeric - exact).abs() < 0.01 * length(&gradient) + 2e-5,
                "layer {layer}: {numeric} against {exact}"
            );
        }
    }
}

fn frame() -> Frame {
    let mut frame = Frame::default();
    [(1.0, 0.0, 1.0), (0.3, 1.0, 0.5), (0.2, -1.0, 0.0)]
        .into_iter()
        .enumerate()
        .for_each(|(part, (weight, mean, sd))| frame.set(part, weight, mean, sd));
    frame
}

#[test]
fn every_layer_has_the_gradient_of_its_differences() {
    let (mut stream, series) = (Key::new(2).stream(), 3);
    let layers = [
        Layer::Hidden(5, 16),
        Layer::Lstm(21, 32),
        Layer::Lstm(32, 16),
        Layer::Hidden(64, 16),
        Layer::Output(16, OUTPUTS),
    ];
    let mut weights = layers.map(|layer| layer.start(7, &mut stream));
    weights[4].values.iter_mut().for_each(|weight| *weight *= 20.0);
    let inputs = random::normals(&mut stream, 7 * series * 5);
    check_gradients(&weights, |tape| {
        let given =
            tape.given(Matrix::from_fn(7 * series, 5, |row, column| 2.0 * inputs[5 * row + column] as f32));
        let coded = tape.hidden(0, &[given]);
        let forward = tape.lstm(1, &[given, coded], series, false);
        let backward = tape.lstm(2, &[forward], series, true);
        let parts = [tape.pooled(backward, series), tape.rows(forward, vec![20, 4, 4])];
        let hidden = tape.hidden(3, &parts);
        let outputs = tape.output(4, hidden);
        let (outputs, slopes) = tape.with_slopes(outputs);
        let targets =
            [(0.7, 0b011), (-1.0, 0b100), (2.0, 0b010)].map(|(value, parts)| Target { value, parts });
        (0..series).map(|row| frame().loss(outputs.row(row), targets[row], 1.0, slopes.row_mut(row))).sum()
    });
}

#[test]
fn training_finds_a_mixture_and_its_draws_follow_it() {
    let (mut stream, mut room) = (Key::new(3).stream(), Room::default());
    let mut weights = [Layer::Output(1, OUTPUTS).start(1, &mut stream)];
    let mut optimizer = Optimizer::new(&weights);
    let mut learned = frame();
    for step in 0..600 {
        let (mut tape, mut gradients) = (Tape::new(&weights, &mut room, true), [Matrix::zeros(2, OUTPUTS)]);
        let given = tape.given(Matrix::from_fn(64, 1, |_, _| 1.0));
        let outputs = tape.output(0, given);
        let (outputs, slopes) = tape.with_slopes(outputs);
        for row in 0..64 {
            let (value, parts) =
                if row < 16 { (-1.0, 0b100) } else { (3.0 + 0.2 * random::normal(&mut stream), 0b011) };
            frame().loss(outputs.row(row), Target { value, parts }, 1.0, slopes.row_mut(row));
        }
        learned = frame().corrected(outputs.row(0));
        tape.backward(&mut gradients);
        optimizer.step(&mut weights, &mut gradients, 0.1 * (1.0 - step as f32 / 600.0));
    }
    let draws: Vec<f64> =
        (0..20_000).map(|_| learned.draw(&mut stream).1).filter(|&value| value != -1.0).collect();
    let moments = crate::Moments::of(draws.clone());
    assert!(
        draws.len().abs_diff(15_000) < 300
            && (moments.mean - 3.0).abs() < 0.02
            && (moments.sd - 0.2).abs() < 0.02,
        "{moments:?}"
    );
    assert!((learned.moments().0 - 2.0).abs() < 0.05);
}
