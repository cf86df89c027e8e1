// Prompts that show something, each with a twin for Compare that has as many of GPT-2's tokens.

import { DEFAULTS } from "./state.js";

export const EXAMPLES = [
  { about: "The lecture's sentence", prompt: DEFAULTS.prompt, twin: "Canadians are angry and" },
  {
    about: "Who gets the bag?",
    prompt: "When John and Mary went to the shops, John gave the bag to",
    twin: "When John and Mary went to the shops, Mary gave the bag to",
  },
  {
    about: "A fact",
    prompt: "The athlete Michael Jordan plays the sport of",
    twin: "The athlete Tiger Woods plays the sport of",
  },
  {
    about: "Copying a name",
    prompt: "Mr Quillfeather opened the door. Everyone turned to Mr Quill",
    twin: "Mr Quillhurston opened the door. Everyone turned to Mr Quill",
  },
  {
    about: "Agreement at a distance",
    prompt: "The keys to the old wooden cabinet in the hall",
    twin: "The key to the old wooden cabinet in the hall",
  },
  {
    about: "A verb in two parts",
    prompt: "Morgens stehe ich um halb sieben auf.",
    twin: "Morgens stehe ich um halb sieben auf,",
  },
];

/** @param {string} prompt */
export const twinOf = (prompt) =>
  EXAMPLES.find((example) => example.prompt === prompt)?.twin ?? prompt;
