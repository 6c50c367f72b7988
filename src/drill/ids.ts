import { randomUUID } from 'node:crypto'

/**
 * Issues the ids of one drill. An id is a UUID that ends in a serial number, so that its state takes one byte. The rest
 * of the UUID is random whatever the seed, because effects from earlier drills may still be stored.
 */
export class Ids {
  issued = 0
  readonly #prefix = randomUUID().slice(0, 24)
  readonly #pattern = new RegExp(`${this.#prefix}([0-9a-f]{12})`, 'i')
  #acknowledged = new Uint8Array(1024)

  issue(): number {
    if (this.issued === this.#acknowledged.length) {
      const larger = new Uint8Array(this.issued * 2)
      larger.set(this.#acknowledged)
      this.#acknowledged = larger
    }
    return this.issued++
  }

  text(serial: number): string {
    return this.#prefix + serial.toString(16).padStart(12, '0')
  }

  /** Finds an id anywhere in the line, so quotes, padding and other columns do no harm. */
  serialIn(line: string): number | undefined {
    const serial = Number.parseInt(this.#pattern.exec(line)?.[1] ?? '', 16)
    return serial < this.issued ? serial : undefined
  }

  acknowledge(serial: number): void {
    this.#acknowledged[serial] = 1
  }

  isAcknowledged(serial: number): boolean {
    return this.#acknowledged[serial] === 1
  }
}
