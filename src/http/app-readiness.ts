import { within } from '../common/wait.js'
import { jsonReply, type Reply } from './exchange.js'

/** A probe waits this long for the app, because Kubernetes gives up on a probe after 1 s by default. */
const ANSWER_TIMEOUT_MS = 900
/**
 * An app that has not answered within this time is taken to have no route at the path, and the request to it is
 * dropped.
 */
export const MAX_SILENCE_MS = 10_000
const MAX_BODY_BYTES = 64 * 1024

const STARTING = jsonReply(503, { status: 'starting' })

/**
 * Lets the app's own readiness route fail the probe. Only a 5xx counts, because any other answer may come from a
 * catch-all route or an auth check. A catch-all route may also be slow or never answer, and that must not fail the
 * probe.
 */
export class AppReadiness {
  /** The failure that probes get until the app's next answer. It is undefined while the app counts as ready. */
  #failure: Reply | undefined
  /**
   * Whether the app's last answer was a failure or a prompt success. If so, silence means that the app's check hangs.
   */
  #hasRoute = false
  #asking: Promise<void> | undefined

  /** With `mayBeStarting`, the app counts as not ready until its first answer. */
  constructor(mayBeStarting: boolean) {
    this.#failure = mayBeStarting ? STARTING : undefined
  }

  /**
   * Resolves to the reply that must replace lameduck's 200, if there is one. Probes that overlap share one call of
   * `ask`.
   */
  async failure(probedAt: number, ask: () => Promise<Reply | undefined>): Promise<Reply | undefined> {
    this.#asking ??= this.#ask(ask).finally(() => {
      this.#asking = undefined
    })
    const timeout = ANSWER_TIMEOUT_MS - (performance.now() - probedAt)
    await (this.#hasRoute ? this.#asking : within(timeout, this.#asking, { holdProcess: false }))
    return this.#failure
  }

  async #ask(ask: () => Promise<Reply | undefined>): Promise<void> {
    const askedAt = performance.now()
    const answering = ask()
    const answer = (await within(MAX_SILENCE_MS, answering, { holdProcess: false })) ? await answering : undefined
    if (!answer) {
      this.#failure = this.#hasRoute ? jsonReply(503, { status: 'failing', checks: ['app'] }) : undefined
      return
    }
    this.#failure = answer.status >= 500 ? answer : undefined
    const wasPrompt = performance.now() - askedAt < ANSWER_TIMEOUT_MS
    this.#hasRoute = answer.status >= 500 || (answer.status < 300 && (this.#hasRoute || wasPrompt))
  }
}

/**
 * Records the app's answer to a probe as the app writes it. Only a failure is passed on, so only a failure's body is
 * awaited.
 */
export class AnswerRecorder {
  readonly answer: Promise<Reply>
  readonly #chunks: Buffer[] = []
  #bytes = 0
  #head: Omit<Reply, 'body'> = { status: 200, headers: {} }
  #resolve!: (answer: Reply) => void

  constructor() {
    this.answer = new Promise((resolve) => {
      this.#resolve = resolve
    })
  }

  head(status: number, contentType: string | undefined): void {
    this.#head = {
      status,
      headers: { 'cache-control': 'no-store', ...(contentType && { 'content-type': contentType }) },
    }
    if (status < 500) this.end()
  }

  write(chunk: unknown): void {
    if (this.#bytes > MAX_BODY_BYTES || (typeof chunk !== 'string' && !ArrayBuffer.isView(chunk))) return
    const bytes = Buffer.from(chunk as string)
    this.#chunks.push(bytes)
    this.#bytes += bytes.length
    if (this.#bytes > MAX_BODY_BYTES) this.end()
  }

  end(): void {
    this.#resolve({ ...this.#head, body: Buffer.concat(this.#chunks).toString() })
  }
}
