import { invalidOption } from '../common/errors.js'
import { methodsOf } from '../common/methods-of.js'
import type { Component } from './component.js'

type HookName = Exclude<keyof Component, 'name' | 'serves'>

/** The type makes the compiler refuse a list that lacks a hook. */
const HOOKS = Object.keys({
  attach: true,
  start: true,
  announce: true,
  finish: true,
  refuse: true,
  inFlight: true,
  abort: true,
  cut: true,
  flush: true,
  close: true,
  exit: true,
  lost: true,
  stats: true,
} satisfies Record<HookName, true>) as HookName[]

/** A component with one of these hooks has a way to stop, so a method such as `stop` is taken for its helper. */
const STOP_HOOKS: HookName[] = ['announce', 'finish', 'flush', 'close', 'exit']
/** A component may keep an `AbortController` or a count under these names. */
const ALSO_NAMES_OF_DATA: HookName[] = ['abort', 'lost']
/** Matches what other libraries call the hook that releases resources. */
const OTHER_NAMES_FOR_CLOSE = /^(on)?(stop|stopping|shutdown|destroy|dispose|drain|cleanup|teardown|terminate)$/
/** These words are one typo away from a hook's name, but are likely to be meant as they are. */
const ORDINARY_WORDS = ['stat', 'star', 'reuse', 'lose', 'lot', 'lots', 'loss']

/**
 * A misspelt hook would never be called, and the stop would still report success. A component may have methods and
 * data of its own, so a method is refused only if it looks like a missing hook and no other method refers to it.
 */
export function refuseMisspeltHooks(component: Component): void {
  const has = (hook: HookName) => typeof component[hook] === 'function'
  const notCallable = HOOKS.find((hook) => !ALSO_NAMES_OF_DATA.includes(hook) && component[hook] && !has(hook))
  if (notCallable) throw invalidOption(`The hook "${notCallable}" of "${component.name}" must be a function.`)
  const methods = methodsOf(component)
  const doesNothing = !component.serves && !HOOKS.some(has)
  for (const name of methods.keys()) {
    if (HOOKS.includes(name as HookName)) continue
    const word = name.toLowerCase().replaceAll('_', '')
    const meansClose = OTHER_NAMES_FOR_CLOSE.test(word) && !STOP_HOOKS.some(has)
    const meant = meansClose ? 'close' : HOOKS.find((hook) => !has(hook) && isTypoOf(hook.toLowerCase(), word))
    if (!doesNothing && (!meant || name.startsWith('_') || isReferredTo(name, methods, component))) continue
    throw invalidOption(
      `"${component.name}" has a method "${name}", which is not a hook and would never be called. ` +
        `${meant ? `Did you mean "${meant}"? ` : ''}The hooks are ${HOOKS.join(', ')}.`,
    )
  }
}

/** Whether the component's code has `this.name`. Only the class's source shows its constructor and private methods. */
function isReferredTo(name: string, methods: Map<string, unknown>, component: object): boolean {
  const use = new RegExp(`\\bthis\\.${name}\\b`)
  const others = [...methods].flatMap(([other, method]) => (other === name ? [] : [method]))
  return [...others, component.constructor ?? Object].some((code) => use.test(Function.prototype.toString.call(code)))
}

/**
 * Whether `word` is the hook's name with `on` before it, or with a letter dropped, doubled or swapped. A changed letter
 * does not count, since that makes too many real words: `put`, `post`, `clone`, `state`.
 */
function isTypoOf(hook: string, word: string): boolean {
  if (word === hook || word === `on${hook}`) return true
  if (ORDINARY_WORDS.includes(word)) return false
  return [...hook].some((letter, index) => {
    const [before, after] = [hook.slice(0, index), hook.slice(index + 1)]
    const dropped = before + after
    const doubled = before + letter + letter + after
    const swapped = before + after.slice(0, 1) + letter + after.slice(1)
    return word === dropped || word === doubled || word === swapped
  })
}
