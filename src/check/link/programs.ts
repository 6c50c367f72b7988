import { posix } from 'node:path'
import { serverNamed } from '../../programs/servers.js'
import type { Command } from '../shell.js'

export const NODE = /^node(js)?$/
export const BUILD_TOOL = /^(mvnw?|gradlew?)$/
export const WAIT_FOR_SCRIPT = /^(wait-for(-it)?|wait)(\.sh)?$/
export const RUNTIME =
  /^(node|nodejs|java|bun|deno|python[\d.]*|gunicorn|uvicorn|ruby|bundle|dotnet|nginx|npm|npx|pnpm|yarn)$/

const ASSIGNMENT = /^[A-Za-z_]\w*=/
const UTILITY_COMMAND =
  /^(echo|printf|exit|return|wait|trap|set|export|unset|cd|true|false|:|\[|test|kill|rm|shift|sleep|mkdir|chown|chmod|cp|cat|tee)$/
/** These programs replace themselves with a command. Each number counts the operands that come before the command. */
const EXEC_WRAPPERS = new Map(
  Object.entries({
    exec: 0,
    env: 0,
    nohup: 0,
    nice: 0,
    setpriv: 0,
    busybox: 0,
    gosu: 1,
    'su-exec': 1,
    chroot: 1,
    rbenv: 1,
    'docker-php-entrypoint': 0,
  }),
)

/**
 * Returns the program's name if it is a plain name, and otherwise '', so that no variable or stray argument is ever
 * shown.
 */
export function programOf(words: readonly string[]): string {
  const name = posix.basename(words[0] ?? '')
  return /^[\w.+-]{1,64}$/.test(name) ? name : ''
}

/** Whether the command is a language's runtime or a known server, and so is more than a set-up step of a script. */
export function startsApp(words: readonly string[]): boolean {
  return RUNTIME.test(programOf(words)) || serverNamed(programOf(words)) !== undefined
}

export function withoutOptions(words: readonly string[], takesValue: RegExp): readonly string[] {
  let at = 0
  while (words[at]?.startsWith('-')) at += takesValue.test(words[at] as string) ? 2 : 1
  return words.slice(at)
}

function withoutAssignments(words: readonly string[]): readonly string[] {
  const start = words.findIndex((word) => !ASSIGNMENT.test(word))
  return start === -1 ? [] : words.slice(start)
}

/** Returns the command that a wrapper such as `gosu` execs, or undefined if the program is no such wrapper. */
export function behindExecWrapper(words: readonly string[]): readonly string[] | undefined {
  const operands = EXEC_WRAPPERS.get(programOf(words))
  if (operands === undefined) return undefined
  return withoutAssignments(withoutOptions(words.slice(1), /^(-[aunC]|--re[ug]id)$/).slice(operands))
}

/** Returns the command that `su` or `runuser` starts, or undefined for any other program. */
export function behindSu(words: readonly string[]): readonly string[] | undefined {
  if (!/^(su|runuser)$/.test(programOf(words))) return undefined
  const flag = words.findIndex((word) => /^(-[lmp]*c|--command)$/.test(word))
  if (flag !== -1 && !words.slice(0, flag).includes('-u')) return ['sh', '-c', words[flag + 1] ?? '']
  return words.includes('-u') ? withoutOptions(words.slice(1), /^-[ugG]$/) : undefined
}

/** The name of the package script in `node --run NAME`. */
export function nodeRunScript(words: readonly string[]): string | undefined {
  if (!NODE.test(programOf(words))) return undefined
  const operands = withoutOptions(words.slice(1), /^(-r|--import|--require)$/)
  const option = words.slice(1, words.length - operands.length).find((word) => /^--run(=|$)/.test(word))
  return option && (option.split('=')[1] ?? operands[0])
}

export const isExec = ({ words }: Command) => words[0] === 'exec' && words.length > 1

/**
 * Finds the command that a script exists to run. That is the last command, unless an earlier one is plainly the app.
 */
export function mainCommand(commands: readonly Command[]): Command | undefined {
  const working = commands.filter(({ words: [first] }) => first && !UTILITY_COMMAND.test(first))
  const last = working.findLast((command) => command.words[0] !== 'exec' || isExec(command))
  const onlyWaits = last !== undefined && /^(tail|sleep)$/.test(last.words[1] ?? '')
  if (!last || (isExec(last) && !onlyWaits)) return last
  const isApp = ({ words }: Command) => startsApp(words) || words[0] === '$@'
  if (isApp(last)) return last
  const isFollowed = (command: Command) => command.background || command.operator === '|'
  return (
    (onlyWaits ? undefined : working.findLast(isExec)) ??
    working.findLast((command) => isApp(command) && isFollowed(command)) ??
    last
  )
}
