const BRAND = Symbol.for('lameduck.error')

/** An error that lameduck raises. `code` is stable, and the message names the cause and the fix. */
export class LameduckError extends Error {
  override readonly name = 'LameduckError'
  readonly code: `LAMEDUCK_${string}`

  constructor(code: `LAMEDUCK_${string}`, message: string, options?: ErrorOptions) {
    super(message, options)
    this.code = code
    Object.defineProperty(this, BRAND, { value: true })
  }

  /** The preload is a file of its own with a copy of this class, and its errors are instances too. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore lint/complexity/noThisInStatic: a subclass inherits this method, and must not match its parent's errors
    return this === LameduckError ? BRAND in Object(value) : Function.prototype[Symbol.hasInstance].call(this, value)
  }
}

export function invalidOption(message: string): LameduckError {
  return new LameduckError('LAMEDUCK_INVALID_OPTION', message)
}

/** Throws for an unknown option. A misspelt option would otherwise leave its default silently in force. */
export function refuseUnknownOptions(owner: string, options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((key) => !known.includes(key))
  if (unknown) throw invalidOption(`${owner} has no option "${unknown}". Its options are ${known.join(', ')}.`)
}

/** Returns the message of any thrown value, even of an object that has no `toString`. */
export function messageOf(error: unknown): string {
  try {
    return String(error instanceof Error ? error.message : error)
  } catch {
    return 'a value that cannot be turned into text'
  }
}

export function requireCount(name: string, value: number): number {
  if (Number.isInteger(value) && value >= 1) return value
  throw invalidOption(`${name} is ${JSON.stringify(value)}. Give a whole number of 1 or more.`)
}

export function requireFunctions(owner: string, functions: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(functions)) {
    if (typeof value !== 'function') throw invalidOption(`${owner} needs the function "${name}".`)
  }
}

/** Whether work threw `error` because it obeyed `signal`, so that the error is not a failure of its own. */
export function causedBy(signal: AbortSignal, error: unknown): boolean {
  const { name, code } = (error ?? {}) as NodeJS.ErrnoException
  return signal.aborted && (error === signal.reason || name === 'AbortError' || code === 'LAMEDUCK_NO_TIME_LEFT')
}
