// The course: the prompt that the page opens with, its examples, and its list of exercises.

/**
 * @typedef {object} Course
 * @property {string} title
 * @property {string} prompt
 * @property {{about: string, prompt: string, twin: string | null}[]} examples
 * @property {{id: string, title: string, variants: number}[]} exercises
 */

/** It is filled in before the first view is asked for. @type {Course} */
export const course = { title: "", prompt: "", examples: [], exercises: [] };

/** Compare's second prompt. @param {string} prompt */
export const twinOf = (prompt) =>
  course.examples.find((example) => example.prompt === prompt)?.twin ?? prompt;
