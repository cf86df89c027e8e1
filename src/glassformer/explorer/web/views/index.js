// Each stop's pictures, by the name that the server gives the stop.

import { causality } from "./causality.js";
import { theFunction } from "./function.js";
import { heads } from "./heads.js";
import { hull } from "./hull.js";
import { iteration } from "./iteration.js";
import { latent } from "./latent.js";
import { linear } from "./linear.js";
import { mlp } from "./mlp.js";
import { norm } from "./norm.js";
import { output } from "./output.js";
import { parameters } from "./parameters.js";
import { softmax } from "./softmax.js";
import { stack } from "./stack.js";
import { tokens } from "./tokens.js";
import { weights } from "./weights.js";
import { why } from "./why.js";

/** @type {Record<string, (data: any, context: import("../types.js").Context) => HTMLElement[]>} */
export const VIEWS = {
  tokens,
  function: theFunction,
  iteration,
  latent,
  linear,
  norm,
  softmax,
  mlp,
  why,
  hull,
  weights,
  causality,
  heads,
  stack,
  output,
  parameters,
};
