// The shapes that pass between the server and the page. Each view declares its own stop's data.

/**
 * @typedef {object} Change
 * @property {"head" | "neuron" | "block"} kind
 * @property {number} layer
 * @property {number} index
 * @property {number} factor
 * @property {number | null} position Null is every position.
 * @property {number | "mean" | null} [baseline] What "off" is: its value with that token replaced, its mean, or zero.
 * @property {string | null} [instead] What that token's word is replaced by.
 *
 * @typedef {object} State Everything that the URL holds. Null leaves the choice to the server.
 * @property {string | null} model
 * @property {string} prompt
 * @property {number[]} added
 * @property {Change[]} changes
 * @property {"map" | "stop" | "why" | "compare" | "translate" | "learn"} page
 * @property {number} stop
 * @property {number | null} layer
 * @property {number | null} head
 * @property {number | null} position
 * @property {number | null} neuron
 * @property {number} norm A block's first or second.
 * @property {number} temperature
 * @property {number} top_k
 * @property {number} top_p
 * @property {number} seed
 * @property {number | null} answer The token that Why explains.
 * @property {number | "none" | null} because The word that Why follows.
 * @property {string | null} instead The user's own replacement for it.
 * @property {string | null} other Compare's second prompt.
 * @property {"heads" | "positions"} over
 * @property {string | null} source The sentence that Translate reads.
 * @property {string | null} target A translation of the user's own.
 * @property {string} to
 * @property {string | null} shown The head that Translate shows, such as cross.4.2.
 * @property {string[]} off The heads that Translate runs without.
 * @property {boolean} download Whether the user has agreed to fetch its model. No link holds this.
 * @property {boolean} without Whether a stop shows the model without its ingredient.
 * @property {string} run Its task, its seed and what it lacks, as in copy.0.mlp-norm.
 * @property {number} step Of that run.
 * @property {string | null} against Another run for the chart, as in copy.0.mlp@400.
 * @property {string | null} exercise The id of the one that is open.
 * @property {boolean} present
 * @property {number} embed The number of the only figure to show, or 0.
 * @property {string | null} part What is chosen in the picture of Why, Compare or Translate.
 *
 * @typedef {object} Outline
 * @property {string} name
 * @property {string} [choice] Its name in a link.
 * @property {string[]} [choices]
 * @property {boolean} [has_curve] Whether it is a training run's folder, or one of its snapshots.
 * @property {string[]} [edits] Those that were given in Python.
 * @property {string} [prompt] Of a run's task.
 * @property {string} [twin] A second prompt for Compare.
 * @property {string} vocabulary The same for models whose ids mean the same.
 * @property {number} layers
 * @property {number} heads
 * @property {number} neurons
 * @property {boolean} parallel
 * @property {number} context
 * @property {{name: string, title: string}[]} stops
 *
 * @typedef {{layer: number, head: number, position: number}} Focus
 * @typedef {{prob: number, chance: number, before: number | null, is_cut: boolean}} Shares
 *
 * @typedef {object} Prediction
 * @property {(Shares & {id: number, label: string})[]} candidates
 * @property {Shares} rest
 * @property {number} others How many tokens share the rest.
 * @property {number} kept How many tokens can still be drawn.
 * @property {number} cut The probability of those that cannot.
 * @property {number} drawn
 * @property {string} drawn_label
 * @property {boolean} ends
 *
 * @typedef {{number: number | null, sentences: string[], formula: string, data: any}} Stop
 * @typedef {{tokens: string[], ids: number[], focus: Focus, prediction: Prediction}} Scene
 * @typedef {Scene & {model: Outline, stop: Stop, python: string, warning?: string | null, is_approximate?: boolean}} Reply
 *
 * @typedef {"linear" | "norm" | "score" | "weight" | "mix" | "logit"} Sum
 *
 * @typedef {object} Working
 * @property {string} title
 * @property {string} formula
 * @property {string[]} columns
 * @property {(string | number | null)[][]} rows
 * @property {[string, number][]} steps
 * @property {number} actual
 * @property {boolean} agrees
 * @property {boolean} [is_approximate] On a site, from weights in 8 bits.
 *
 * @typedef {object} Context What a panel or a view is drawn from.
 * @property {Outline} model
 * @property {State} state
 * @property {Reply} reply
 * @property {Focus} focus
 * @property {boolean} live False in a handout, which has no server to ask.
 * @property {Set} set
 * @property {<T>(request: () => Promise<T>, isWanted: () => boolean) => Promise<T | undefined>} attempt
 * @property {(changes: Partial<State>) => Action} goTo
 * @property {(stop: string, changes?: Partial<State>) => () => void} visit
 * @property {(kind: Sum, index: number, position?: number) => Action} explain
 *
 * @typedef {object} App For controls that outlive any one answer.
 * @property {Set} set
 * @property {() => State} state
 * @property {() => Context | undefined} shown The last answer, which may be for an earlier state.
 *
 * @callback Set
 * @param {Partial<State> | ((state: State) => Partial<State>)} changes
 * @param {string} [gesture] Successive changes of one gesture, such as a drag, are one step for Back.
 * @returns {void}
 *
 * @typedef {(() => void) | undefined} Action Undefined where a handout cannot do it.
 */

export {};
