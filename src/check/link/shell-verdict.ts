import type { Command } from '../shell.js'
import type { Hop } from '../workload.js'
import type { Shell } from './images/known.js'
import { isExec, programOf, RUNTIME } from './programs.js'

export type Verdict = Pick<Hop, 'passesSignal' | 'why' | 'fix'>

export const PASSES: Verdict = { passesSignal: 'yes' }
const USE_EXEC = 'Put exec before the command that starts the app.'

/** Whether the signal gets past the shell of a script file, to `main`. */
export function scriptVerdict(commands: readonly Command[], main: Command): Verdict {
  if (isExec(main) && !main.background && !main.inSubshell && main.operator !== '|') return PASSES
  const has = (...names: string[]) => commands.some(({ words }) => names.includes(words[0] ?? ''))
  // A variable may hold the signal's name.
  if (
    commands.some(
      ({ words }) => words[0] === 'trap' && words.slice(2).some((word) => /^((SIG)?TERM|15|\$.*)$/i.test(word)),
    )
  ) {
    if (main.background || (has('wait') && commands.some(({ background }) => background))) return PASSES
    const why = 'The shell runs its trap only once the command in the foreground has ended.'
    return { passesSignal: 'maybe', why, fix: USE_EXEC }
  }
  const why = 'The shell stays in front of the app, and does not pass the signal on.'
  if (main.operator === '|') return { passesSignal: 'no', why, fix: `Remove the pipe. ${USE_EXEC}` }
  if (main.inSubshell) return { passesSignal: 'maybe', why, fix: `Remove the parentheses. ${USE_EXEC}` }
  // Another branch, a sourced file or a variable may hold the exec.
  const isDoubtful =
    commands.some(isExec) ||
    (!RUNTIME.test(programOf(main.words)) && main.words[0] !== '$@' && (has('.', 'source') || !programOf(main.words)))
  return { passesSignal: isDoubtful ? 'maybe' : 'no', why, fix: USE_EXEC }
}

/** Unlike in a script file, some shells replace themselves with the last command of `sh -c`. */
export function inlineVerdict(commands: readonly Command[], main: Command, shell: Shell): Verdict {
  const verdict = scriptVerdict(commands, main)
  if (verdict.passesSignal === 'yes' || shell === 'dash' || main !== commands.at(-1) || main.background) return verdict
  if (main.nested || commands.at(-2)?.operator === '|') return verdict
  if (shell === 'bash' && commands.length === 1) return PASSES
  const why = shell
    ? 'Only some versions of this shell make way for the last of several commands. The others keep the signal.'
    : 'If /bin/sh is dash, as on Debian and Ubuntu, it stays in front of the app and does not pass the signal on.'
  return { passesSignal: 'maybe', why, fix: USE_EXEC }
}
