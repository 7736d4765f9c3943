//! Turns the jumps of Go's code into direct branches.
//!
//! Go must be able to resume a function in the middle, so it compiles each one as a loop around a `br_table`:
//!
//! ```text
//! loop  block … block  local.get 0  br_table  end  PART  end  PART  …  end
//! ```
//!
//! Every jump, even that of an `if` statement, stores its target in local 0 and goes round that loop. That costs an indirect
//! branch and a check of the time limit, and hides the control flow from the optimiser. A jump to a later part can leave the
//! enclosing blocks instead. The rewrite rests only on the shape of the code, so it keeps the meaning of any module.

use anyhow::Result;
use wasm_encoder::{CodeSection, Encode, Instruction, Module};
use wasmparser::{BlockType, FunctionBody, Operator, Parser, Payload};

use super::snapshot::copy;

/// Part of the key of compiled code. Change it with any change to what [`straighten`] returns.
pub const VERSION: u32 = 1;

/// The start of a function that has Go's shape. A block is known by its depth, which is 0 for the outermost.
struct Dispatch {
    /// The loop's depth and the offset of its opcode, if the function has one.
    around: Option<(u32, usize)>,
    /// The block that each value of local 0 leaves. The last is for any greater value.
    targets: Vec<u32>,
    /// How many blocks are open at the `br_table`.
    depth: u32,
    /// The offset of the `local.get` before it.
    offset: usize,
}

/// Returns the module, which must be valid, with each function rewritten.
pub fn straighten(module: &[u8]) -> Result<Vec<u8>> {
    let mut rewritten = Module::new();
    let (mut code, mut functions) = (CodeSection::new(), 0);
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::CodeSectionStart { count, .. } => functions = count,
            Payload::CodeSectionEntry(body) => {
                if code.raw(&straightened(&body)?).len() == functions {
                    rewritten.section(&std::mem::take(&mut code));
                }
            }
            other => copy(&other, module, &mut rewritten),
        }
    }
    Ok(rewritten.finish())
}

fn straightened(body: &FunctionBody<'_>) -> Result<Vec<u8>> {
    let (bytes, start) = (body.as_bytes(), body.range().start as usize);
    let mut operators = (body.get_operators_reader()?.into_iter_with_offsets())
        .map(|it| it.map(|(operator, offset)| (operator, offset as usize - start)));
    let Some(dispatch) = read_dispatch(&mut operators)? else {
        return Ok(bytes.to_vec());
    };

    // Nearly every call starts at the beginning, which needs no table.
    let mut rewritten = bytes[..dispatch.offset].to_vec();
    let beginning = dispatch.depth - 1 - dispatch.targets[0];
    for instruction in [
        Instruction::LocalGet(0),
        Instruction::I32Eqz,
        Instruction::BrIf(beginning),
    ] {
        instruction.encode(&mut rewritten);
    }
    let mut copied = dispatch.offset;
    let Some((loop_depth, loop_offset)) = dispatch.around else {
        rewritten.extend(&bytes[copied..]);
        return Ok(rewritten);
    };

    // `still_open` counts the blocks that have been open since the dispatch.
    let (mut depth, mut still_open) = (dispatch.depth, dispatch.depth);
    // The constant that the last operator pushed, and the one that it stored in local 0.
    let (mut pushed, mut stored) = (None, None);
    let mut goes_round = false;
    let mut operators = operators.peekable();
    while let Some((operator, offset)) = operators.next().transpose()? {
        let is_loop = |relative: u32| {
            loop_depth < still_open && depth.checked_sub(relative + 1) == Some(loop_depth)
        };
        match &operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => depth += 1,
            Operator::End => {
                depth = depth.saturating_sub(1);
                still_open = still_open.min(depth);
            }
            Operator::Br { relative_depth } if is_loop(*relative_depth) => {
                let target =
                    stored.map(|it: usize| dispatch.targets[it.min(dispatch.targets.len() - 1)]);
                match (target.filter(|it| *it < still_open), operators.peek()) {
                    (Some(target), Some(Ok((_, next)))) => {
                        rewritten.extend(&bytes[copied..offset]);
                        Instruction::Br(depth - 1 - target).encode(&mut rewritten);
                        copied = *next;
                    }
                    _ => goes_round = true,
                }
            }
            Operator::BrIf { relative_depth } => goes_round |= is_loop(*relative_depth),
            Operator::BrTable { .. } => goes_round = true,
            other if has_other_label(other) => return Ok(bytes.to_vec()),
            _ => {}
        }
        stored = pushed.filter(|_| matches!(operator, Operator::LocalSet { local_index: 0 }));
        pushed = match operator {
            Operator::I32Const { value } => Some(value.cast_unsigned() as usize),
            _ => None,
        };
    }
    rewritten.extend(&bytes[copied..]);
    if !goes_round {
        const BLOCK: u8 = 0x02;
        rewritten[loop_offset] = BLOCK;
    }
    Ok(rewritten)
}

/// Reads up to the `br_table`. Returns `None` if the function has another shape.
fn read_dispatch<'a>(
    operators: &mut impl Iterator<Item = wasmparser::Result<(Operator<'a>, usize)>>,
) -> Result<Option<Dispatch>> {
    let (mut depth, mut around) = (0_u32, None);
    while let Some((operator, offset)) = operators.next().transpose()? {
        match operator {
            // Go first copies its stack pointer into a local.
            Operator::GlobalGet { .. } | Operator::LocalSet { .. } if depth == 0 => {}
            Operator::Block {
                blockty: BlockType::Empty,
            } => depth += 1,
            Operator::Loop {
                blockty: BlockType::Empty,
            } if around.is_none() => {
                around = Some((depth, offset));
                depth += 1;
            }
            Operator::LocalGet { local_index: 0 } => {
                let Some((Operator::BrTable { targets: table }, _)) =
                    operators.next().transpose()?
                else {
                    break;
                };
                let outermost = around.map_or(0, |(depth, _)| depth + 1);
                let relative: Vec<_> = table
                    .targets()
                    .chain([Ok(table.default())])
                    .collect::<Result<_, _>>()?;
                let block = |relative: &u32| {
                    depth
                        .checked_sub(relative + 1)
                        .filter(|it| *it >= outermost)
                };
                let targets = relative.iter().map(block).collect::<Option<_>>();
                return Ok(targets.map(|targets| Dispatch {
                    around,
                    targets,
                    depth,
                    offset,
                }));
            }
            _ => break,
        }
    }
    Ok(None)
}

/// Whether it is one of the operators that open a block or branch, and that Go does not use.
fn has_other_label(operator: &Operator<'_>) -> bool {
    use Operator::*;
    matches!(
        operator,
        Try { .. }
            | TryTable { .. }
            | BrOnNull { .. }
            | BrOnNonNull { .. }
            | BrOnCast { .. }
            | BrOnCastFail { .. }
    )
}

#[cfg(test)]
mod tests {
    use wasmtime::{Instance, Module, Store};

    use super::*;
    use crate::{compiler, compiler::Tier};

    /// A function of Go's shape whose parts jump at random. It returns a hash of the parts that it has been through.
    fn generated(random: &mut fastrand::Rng) -> String {
        let parts = random.usize(1..8);
        let table: Vec<_> = (0..parts + 3).map(|_| random.usize(..parts)).collect();
        let may_go_back = random.bool();
        let mut text = format!("block loop {} local.get 0 br_table", "block ".repeat(parts));
        text.extend(table.iter().map(|it| format!(" {it}")));
        for part in 0..parts {
            let (to_loop, value) = (parts - 1 - part, random.usize(..table.len() + 2));
            text += &format!(
                " end local.get 1 i32.const 31 i32.mul i32.const {part} i32.add local.set 1"
            );
            text += &format!(
                " local.get 2 i32.const 1 i32.add local.tee 2 i32.const 40 i32.gt_u br_if {}",
                to_loop + 1
            );
            if may_go_back || table[value.min(table.len() - 1)] > part {
                let jump = |depth| format!("i32.const {value} local.set 0 br {depth}");
                text += &match random.u8(..3) {
                    0 => format!(
                        " local.get 1 i32.const 1 i32.and if {} end",
                        jump(to_loop + 1)
                    ),
                    1 => format!(" block {} end", jump(to_loop + 1)),
                    _ => format!(" {}", jump(to_loop)),
                };
            }
        }
        format!(
            r#"(module (func (export "f") (param i32 i32) (result i32) (local i32) {text} end end local.get 1 local.get 0 i32.add))"#
        )
    }

    #[test]
    fn generated_functions_give_the_same_results_as_before() {
        let engine = compiler::engine(Tier::Baseline).unwrap();
        let results = |module: &[u8]| {
            let mut store = Store::new(&engine, ());
            store.set_epoch_deadline(1);
            let instance =
                Instance::new(&mut store, &Module::new(&engine, module).unwrap(), &[]).unwrap();
            let function = instance
                .get_typed_func::<(i32, i32), i32>(&mut store, "f")
                .unwrap();
            Vec::from_iter((0..24).map(|it| function.call(&mut store, (it / 2, it % 2)).unwrap()))
        };
        let has_loop = |module: &[u8]| {
            Parser::new(0)
                .parse_all(module)
                .any(|payload| match payload.unwrap() {
                    Payload::CodeSectionEntry(body) => body
                        .get_operators_reader()
                        .unwrap()
                        .into_iter()
                        .any(|it| matches!(it, Ok(Operator::Loop { .. }))),
                    _ => false,
                })
        };
        let mut without_loop = 0;
        for seed in 0..300 {
            let text = generated(&mut fastrand::Rng::with_seed(seed));
            let module = wat::parse_str(&text).unwrap();
            let rewritten = straighten(&module).unwrap();
            assert_eq!(results(&rewritten), results(&module), "{text}");
            without_loop += usize::from(!has_loop(&rewritten));
        }
        assert!((100..300).contains(&without_loop), "{without_loop}");
    }
}
