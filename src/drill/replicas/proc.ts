// Reads Linux's /proc. Elsewhere, and for a process that has ended, every answer is empty.
import { closeSync, openSync, readdirSync, readFileSync, readlinkSync, readSync } from 'node:fs'
import { constants } from 'node:os'
import { basename } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import type { ProcessFacts } from '../timeline.js'

/** The ELF note that holds Go's build id. The linker puts it right after the program headers. */
const GO_NOTE = '\x04\0\0\0Go\0\0'
const LISTENING = '0A'
const NOT_LISTENING = /^ *\d+: \S+ \S+ (?!0A)\w\w /m

/** Returns undefined if `call` throws, since a process can end between any two system calls. */
export function unlessGone<Result>(call: () => Result): Result | undefined {
  try {
    return call()
  } catch {
    return undefined
  }
}

const read = (path: string) => unlessGone(() => readFileSync(`/proc/${path}`, 'utf8')) ?? ''
const entries = (path: string) => unlessGone(() => readdirSync(`/proc/${path}`)) ?? []
const target = (path: string) => unlessGone(() => readlinkSync(`/proc/${path}`)) ?? ''

export function childrenOf(pid: number): number[] {
  return entries(`${pid}/task`).flatMap(
    (thread) => read(`${pid}/task/${thread}/children`).match(/\d+/g)?.map(Number) ?? [],
  )
}

/** Reads a field of proc_pid_stat(5), or undefined for a zombie. Field 2, the name, may hold spaces and brackets. */
function statField(pid: number, field: number): string | undefined {
  const stat = read(`${pid}/stat`)
  const fromState = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
  return fromState[0] === 'Z' ? undefined : fromState[field - 3]
}

export const startTimeOf = (pid: number) => statField(pid, 22)
export const sessionOf = (pid: number) => Number(statField(pid, 6))
export const stdinOf = (pid: number) => target(`${pid}/fd/0`)

export function membersOfGroup(leader: number): number[] {
  const pids = entries('').map(Number).filter(Number.isInteger)
  return pids.filter((pid) => Number(statField(pid, 5)) === leader)
}

/** Engines put a container's id in the name of its cgroup, and in the source of its /etc/hostname. */
export function isInContainer(pid: number, containerId: string): boolean {
  const isPid1 = /^NSpid:.*\d\s+1$/m.test(read(`${pid}/status`))
  return isPid1 && `${read(`${pid}/cgroup`)}${read(`${pid}/mountinfo`)}`.includes(containerId)
}

export function hasPendingKill(pid: number): boolean {
  return hasSignal(pid, 'ShdPnd', 'SIGKILL')
}

function hasSignal(pid: number, mask: 'SigCgt' | 'ShdPnd', signal: NodeJS.Signals): boolean {
  const bits = BigInt(`0x${new RegExp(`^${mask}:\\s*(\\w+)`, 'm').exec(read(`${pid}/status`))?.[1] ?? 0}`)
  return ((bits >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n
}

/** Finds the sockets that listen on `port` in the network namespace of `owner`, named as in /proc/<pid>/fd. */
export function socketsListeningOn(port: number, owner: number | 'self' = 'self'): Set<string> {
  const suffix = `:${port.toString(16).toUpperCase().padStart(4, '0')}`
  const rows = ['tcp', 'tcp6'].flatMap(
    (name) => unlessGone(() => startOfSocketTable(`/proc/${owner}/net/${name}`))?.split('\n') ?? [],
  )
  const sockets = rows
    .map((row) => row.trim().split(/\s+/))
    .filter(([, local, , state]) => local?.endsWith(suffix) && state === LISTENING)
  return new Set(sockets.map((fields) => `socket:[${fields[9]}]`))
}

/** Reads only the listeners, which come first. Reading every connection of the machine would stall the load. */
function startOfSocketTable(path: string): string {
  const page = Buffer.alloc(4096)
  const file = openSync(path, 'r')
  try {
    for (let text = ''; ; ) {
      const length = readSync(file, page)
      text += page.toString('latin1', 0, length)
      if (length === 0 || NOT_LISTENING.test(text)) return text
    }
  } finally {
    closeSync(file)
  }
}

export function describeProcess(
  pid: number,
  listeners: Set<string>,
  signal: NodeJS.Signals,
): Omit<ProcessFacts, 'top' | 'survived'> {
  const command = read(`${pid}/cmdline`).replaceAll('\0', ' ').trim()
  const nodeOptions = /(?:^|\0)NODE_OPTIONS=([^\0]*)/.exec(read(`${pid}/environ`))?.[1] ?? ''
  return {
    // Another user's process, as Docker's are, does not show its program.
    program: basename(target(`${pid}/exe`) || (command.split(' ')[0] ?? '')),
    command,
    preloaded: PRELOAD_SPECIFIER.test(`${command} ${nodeOptions}`),
    listens: entries(`${pid}/fd`).some((fd) => listeners.has(target(`${pid}/fd/${fd}`))),
    catchesSignal: hasSignal(pid, 'SigCgt', signal),
    go: unlessGone(() => headOf(`/proc/${pid}/exe`).includes(GO_NOTE)) ?? false,
  }
}

function headOf(path: string): Buffer {
  const head = Buffer.alloc(8192)
  const file = openSync(path, 'r')
  try {
    readSync(file, head)
    return head
  } finally {
    closeSync(file)
  }
}
