import { serverNamed } from '../../programs/servers.js'
import { type Command, parseShell } from '../shell.js'
import type { Hop } from '../workload.js'
import type { ScriptRun } from './branches.js'
import type { Shell } from './images/known.js'
import { isExec, programOf, startsApp } from './programs.js'

export type SignalVerdict = Pick<Hop, 'passesSignal' | 'why' | 'fix'>

export const PASSES: SignalVerdict = { passesSignal: 'yes' }
export const GROUP_EXITS =
  'The init signals every process, but this one dies of the signal at once, and the container ends with it.'
const USE_EXEC = 'Put exec before the command that starts the app.'
const TRAP = `trap 'kill -TERM "$pid"; wait "$pid"; exit' TERM`
const WAIT_IN_TRAP = `Have the trap signal the app and wait for it, as in: ${TRAP}`
const TRAP_THE_LOOP = `Start each command of the loop with & pid=$!; wait "$pid", and put this before the loop: ${TRAP}`
/** These commands return at once, so they give the app no time to stop. */
const INSTANT = /^(|echo|printf|kill|pkill|killall|exit|return|trap|rm|touch|true|:|\[|test|local|set|export)$/

const nameOf = ({ words }: Command) => words[0] ?? ''

/**
 * Judges whether the signal gets past the shell of a script file. With `signalsGroup`, an init signals the app as well.
 */
export function scriptVerdict(run: ScriptRun, signalsGroup: boolean): SignalVerdict {
  const { commands, main } = run
  if (isExec(main) && !main.background && !main.inSubshell && main.operator !== '|') return execVerdict(run)
  // A variable may hold the signal's name.
  if (trapsOf(commands, /^((SIG)?TERM|15|\$.*)$/i).length > 0) return trapVerdict(run, signalsGroup)

  const why = signalsGroup ? GROUP_EXITS : 'The shell stays in front of the app, and does not pass the signal on.'
  // An exec would end the loop after its first pass.
  const fix = main.inLoop ? TRAP_THE_LOOP : isDaemon(main) ? `Keep the app in the foreground. ${USE_EXEC}` : USE_EXEC
  if (main.operator === '|') return { passesSignal: 'no', why, fix: `Remove the pipe. ${fix}` }
  if (main.inSubshell) return { passesSignal: 'maybe', why, fix: `Remove the parentheses. ${fix}` }
  // Another branch, a sourced file or a variable may hold the exec.
  const sources = commands.some((command) => /^(\.|source)$/.test(nameOf(command)))
  const isUncertain =
    commands.some(isExec) || (!startsApp(main.words) && nameOf(main) !== '$@' && (sources || !programOf(main.words)))
  return { passesSignal: isUncertain ? 'maybe' : 'no', why, fix: main.background ? `Remove the &. ${fix}` : fix }
}

/**
 * After an exec the signal reaches one program, and the container ends with that program, whatever else the script has
 * started.
 */
function execVerdict({ commands, main }: ScriptRun): SignalVerdict {
  const earlier = commands.slice(0, commands.indexOf(main))
  const index = earlier.findLastIndex((each) => (each.background || isDaemon(each)) && hasOwnWork(each))
  const server = earlier[index]
  if (!server || earlier.slice(index).some((each) => /kill|^wait$/.test(nameOf(each)))) return PASSES
  return {
    passesSignal: 'maybe',
    why: `${programOf(server.words)} is left in the background, and the container does not wait for it to stop.`,
    fix: 'Run each server in a container of its own, or both under supervisord.',
  }
}

/** nginx in front of an app has no work of its own once that app has stopped. */
function hasOwnWork({ words }: Command): boolean {
  const kind = serverNamed(programOf(words))
  return kind === 'celery' ? words.includes('worker') : kind !== undefined && kind !== 'nginx' && kind !== 'aspNet'
}

function isDaemon({ words }: Command): boolean {
  return (
    serverNamed(programOf(words)) !== undefined && words.some((word) => /^(-D|--daemon(ize)?|--detach)$/.test(word))
  )
}

function trapsOf(commands: readonly Command[], signal: RegExp): Command[] {
  return commands.filter(
    ({ words: [name, action, ...signals] }) =>
      name === 'trap' && action !== '-' && signals.some((word) => signal.test(word)),
  )
}

/** A trapped signal makes `wait` return at once, so the app has time only if the shell then waits again. */
function trapVerdict({ commands, main }: ScriptRun, signalsGroup: boolean): SignalVerdict {
  const has = (list: readonly Command[], name: RegExp) => list.some((command) => name.test(nameOf(command)))
  if (!main.background && !(has(commands, /^wait$/) && commands.some(({ background }) => background))) {
    const why = 'The shell runs its trap only once the command in the foreground has ended.'
    return signalsGroup ? PASSES : { passesSignal: 'maybe', why, fix: main.inLoop ? TRAP_THE_LOOP : USE_EXEC }
  }
  const actions = trapsOf(commands, /^((SIG)?TERM|15|EXIT|0|\$.*)$/i).flatMap(({ words }) => parseShell(words[1] ?? ''))
  const handler = withFunctions(actions, commands)
  // If a function starts the app, the rest of that function runs, and then the rest of the script.
  const following = commands
    .slice(commands.indexOf(main) + 1)
    .filter((each) => (each.inFunction ? each.inFunction === main.inFunction : nameOf(each) !== main.inFunction))
  const later = withFunctions(following, commands)
  const allCommandsAreKnown = [...handler, ...later].every(
    (command) => INSTANT.test(nameOf(command)) || nameOf(command) === 'wait',
  )

  if (allCommandsAreKnown && !signalsGroup && !has([...handler, ...later], /kill/))
    return { passesSignal: 'no', why: 'The trap does not pass the signal on to the app.', fix: WAIT_IN_TRAP }
  const waits = (list: readonly Command[]) => list.filter((command) => nameOf(command) === 'wait').length
  const loops = (list: readonly Command[]) => list.some(({ inLoop, words }) => inLoop && words[0] !== 'kill')
  if (waits(handler) > 0 || loops(handler)) return PASSES
  const exitsAtOnce = handler.at(-1)?.words[0] === 'exit' && handler.at(-1)?.branches.length === 0
  // Under `set -e`, the status of the interrupted `wait` ends the script.
  const first = later.find((command) => nameOf(command) === 'wait')
  const setsErrexit = commands.findLast(({ words }) => /^set [-+][a-z]*e/.test(words.join(' ')))?.words[1]?.[0] === '-'
  if (!exitsAtOnce && (waits(later) > 1 || loops(later))) {
    if (!setsErrexit || !first || first.operator || first.nested) return PASSES
    const why = 'The signal makes wait fail, and under set -e the script then exits before the app has stopped.'
    return { passesSignal: 'maybe', why, fix: WAIT_IN_TRAP }
  }
  const why = 'After its trap the script exits without waiting for the app again, and the container ends with it.'
  return { passesSignal: allCommandsAreKnown && first ? 'no' : 'maybe', why, fix: WAIT_IN_TRAP }
}

/** Puts the body of each of the script's functions in the place of its first call. */
function withFunctions(calls: readonly Command[], script: readonly Command[], seen = new Set<string>()): Command[] {
  return calls.flatMap((call) => {
    const name = nameOf(call)
    const body = seen.has(name) ? [] : script.filter(({ inFunction }) => inFunction === name)
    seen.add(name)
    return body.length > 0 ? withFunctions(body, script, seen) : call
  })
}

/** Unlike in a script file, some shells replace themselves with the last command of `sh -c`. */
export function inlineVerdict(run: ScriptRun, shell: Shell, signalsGroup: boolean): SignalVerdict {
  const { commands, main } = run
  const verdict = scriptVerdict(run, signalsGroup)
  if (verdict.passesSignal === 'yes' || shell === 'dash' || main !== commands.at(-1) || main.background) return verdict
  if (isExec(main) || main.nested || commands.at(-2)?.operator === '|') return verdict
  if (shell === 'bash' && main.redirected)
    return {
      ...verdict,
      why: 'bash stays in front of a command that has a redirection, and does not pass the signal on.',
    }
  if (shell && commands.length === 1) return PASSES
  const why = shell
    ? 'Only some versions of this shell exec the last of several commands. The others keep the signal.'
    : 'If /bin/sh is dash, as on Debian and Ubuntu, it stays in front of the app and does not pass the signal on.'
  return { passesSignal: 'maybe', why, fix: USE_EXEC }
}
