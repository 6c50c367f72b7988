import { posix } from 'node:path'
import { SHELL } from '../../../programs/launchers.js'
import { type Fact, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import { parseShell } from '../../shell.js'
import { parseSleepDuration } from '../durations.js'
import type { Env } from './config.js'

const INSTANT = new Set(['echo', 'printf', 'touch', 'rm', 'date', 'true', ':', 'set'])
const LAUNCHERS = new Set(['exec', 'env', 'busybox', 'command'])

/** Returns how long the container's preStop hook takes, or undefined if there is no hook. */
export function preStopOf(container: Tree, env: Env, moreEnv: boolean): Fact<number> | undefined {
  const hook = container.get('lifecycle', 'preStop')
  if (!hook.exists) return undefined
  const sleep = hook.get('sleep', 'seconds').number(1000)
  if (sleep) return sleep
  // The API accepts a tcpSocket hook, but the kubelet fails the hook at once.
  if (hook.get('tcpSocket').exists) return stated(0, hook.at)
  const command = hook.get('exec', 'command').words()
  if (command?.how !== 'stated') {
    return unknown(
      hook.get('httpGet').exists ? 'the hook waits for an HTTP response' : 'the hook cannot be read',
      hook.at,
    )
  }
  // No shell reads the command, so "sleep 10" as one word names a program that does not exist.
  if (/^\S+ /.test(command.value[0] ?? '')) return stated(0, command.at)
  let atLeast = 0
  const time = commandTime(command.value, (script) => {
    const times = scriptTimes(script, env, moreEnv)
    atLeast = sum(times.slice(0, Math.max(times.indexOf(undefined), 0))) ?? 0
    return sum(times)
  })
  if (time !== undefined) return stated(time, command.at)
  return {
    how: 'unknown',
    why: 'the hook runs a command of unknown length',
    at: command.at,
    ...(atLeast > 0 && { atLeast }),
  }
}

/** The shell or the `sleep` that an exec hook expects the image to have. */
export function preStopProgramOf(container: Tree): string | undefined {
  const path = container.get('lifecycle', 'preStop', 'exec', 'command').words()?.value?.[0] ?? ''
  const program = path.replace(/^(\/usr)?\/bin\//, '')
  return program === 'sleep' || SHELL.test(program) ? program : undefined
}

function commandTime(
  words: readonly string[],
  timeScript?: (script: string) => number | undefined,
): number | undefined {
  const [path = '', ...operands] = words.slice(
    Math.max(
      words.findIndex((word) => !LAUNCHERS.has(posix.basename(word))),
      0,
    ),
  )
  const program = posix.basename(path)
  if (program === 'sleep') return sum(operands.map(parseSleepDuration))
  if (INSTANT.has(program)) return operands.some((operand) => /\$\(|`/.test(operand)) ? undefined : 0
  const flag = SHELL.test(program) ? operands.findIndex((operand) => /^-[a-bd-z]*c[a-z]*$/.test(operand)) : -1
  const script = flag === -1 ? undefined : operands.slice(flag + 1).find((operand) => operand !== '--')
  return script === undefined ? undefined : timeScript?.(script)
}

function scriptTimes(script: string, env: Env, moreEnv: boolean): (number | undefined)[] {
  const substitute = (word: string) =>
    word.replace(
      /\$(\w+)|\$\{(\w+)(?::?-([\w.]*))?\}/g,
      (reference, bare?: string, braced?: string, fallback?: string) => {
        const variable = env.get(bare ?? braced ?? '')
        return (variable ? variable.value : moreEnv ? undefined : fallback) ?? reference
      },
    )
  return parseShell(script).map(({ words, background, nested, operator }) => {
    const inSequence = !background && !nested && (operator === undefined || operator === '&&')
    return inSequence ? commandTime(words.map(substitute)) : undefined
  })
}

function sum(times: readonly (number | undefined)[]): number | undefined {
  return times.includes(undefined) ? undefined : (times as number[]).reduce((total, time) => total + time, 0)
}
