// The shapes that pass between the server and the page. Each view declares its own stop's data.

/**
 * @typedef {{kind: "head" | "neuron" | "block", layer: number, index: number, factor: number}} Change
 *
 * @typedef {object} State Everything that the URL holds. Null leaves the choice to the server.
 * @property {string} prompt
 * @property {number[]} added
 * @property {Change[]} changes
 * @property {number} stop
 * @property {number | null} layer
 * @property {number | null} head
 * @property {number | null} position
 * @property {number | null} neuron
 * @property {number} temperature
 * @property {number} top_k
 * @property {number} top_p
 * @property {number} seed
 *
 * @typedef {object} Outline
 * @property {string} name
 * @property {string} precision
 * @property {number} layers
 * @property {number} heads
 * @property {number} neurons
 * @property {boolean} parallel
 * @property {number} context
 * @property {{name: string, title: string}[]} stops
 *
 * @typedef {{layer: number, head: number, position: number}} Focus
 * @typedef {{prob: number, chance: number, before: number | null}} Shares
 *
 * @typedef {object} Prediction
 * @property {(Shares & {id: number, label: string})[]} candidates
 * @property {Shares} rest
 * @property {number} others How many tokens share the rest.
 * @property {number} kept How many tokens can still be drawn.
 * @property {number} cut The probability of those that cannot.
 * @property {number} drawn
 * @property {boolean} ends
 *
 * @typedef {{number: number, sentences: string[], formula: string, data: any}} Stop
 * @typedef {{tokens: string[], ids: number[], focus: Focus, prediction: Prediction}} Scene
 * @typedef {Scene & {stop: Stop, python: string}} Reply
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
 *
 * @typedef {object} Context What a panel or a view is drawn from.
 * @property {Outline} model
 * @property {State} state
 * @property {Reply} reply
 * @property {Focus} focus
 * @property {boolean} live False in a handout, which has no server to ask.
 * @property {(changes: Partial<State>) => void} set
 * @property {(changes: Partial<State>) => Action} goTo
 * @property {(kind: Sum, index: number, position?: number) => Action} explain
 *
 * @typedef {object} App For controls that outlive any one answer.
 * @property {(changes: Partial<State>) => void} set
 * @property {() => State} state
 * @property {() => Context | undefined} shown The last answer, which may be for an earlier state.
 *
 * @typedef {(() => void) | undefined} Action Undefined where a handout cannot do it.
 */

export {};
