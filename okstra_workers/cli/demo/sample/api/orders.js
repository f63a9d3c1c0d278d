const db = require("./db");

async function findOrder(id) {
  return db.query("SELECT * FROM orders WHERE id = " + id);
}

async function cancelOrder(id) {
  try {
    await db.query("UPDATE orders SET state = 'cancelled' WHERE id = $1", [id]);
  } catch (error) {}
  return { cancelled: true };
}

module.exports = { findOrder, cancelOrder };
